"""The CMake package and the pkg-config file. Both find the archive beside themselves, so the folder may move."""

from __future__ import annotations

from edgec.ir.binary import Binary
from edgec.package.signature import NOTICE


def write_cmake_package(binary: Binary) -> str:
    name, driver = binary.name, "\n    INTERFACE_LINK_LIBRARIES cuda" * bool(binary.gpu)
    return f"""\
# {NOTICE}
#
#   find_package({name} CONFIG REQUIRED PATHS this/folder NO_CMAKE_FIND_ROOT_PATH)
#   target_link_libraries(app PRIVATE {name}::{name})

if(NOT TARGET {name}::{name})
  add_library({name}::{name} STATIC IMPORTED)
  set_target_properties({name}::{name} PROPERTIES
    IMPORTED_LOCATION "${{CMAKE_CURRENT_LIST_DIR}}/lib{name}.a"{driver}
    INTERFACE_INCLUDE_DIRECTORIES "${{CMAKE_CURRENT_LIST_DIR}}")
endif()
"""


def write_pkg_config(binary: Binary) -> str:
    # The archive is named by its path: -lNAME could find a system library of that name, such as libm.
    return f"""\
# {NOTICE}
Name: {binary.name}
Description: Compiled by edgec for {binary.target}
Version: 0
Cflags: -I${{pcfiledir}}
Libs: ${{pcfiledir}}/lib{binary.name}.a{" -lcuda" * bool(binary.gpu)}
"""
