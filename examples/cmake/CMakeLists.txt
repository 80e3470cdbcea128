# Links the digits model into a C program and a C++ one. From the root of the checkout:
#
#   python examples/digits/train.py digits.tflite
#   edgec compile digits.tflite --target cortex-a76 -o out
#   cmake -S examples/cmake -B build --toolchain aarch64.cmake -Ddigits_DIR=$PWD/out
#   cmake --build build
#   qemu-aarch64 -cpu cortex-a76 build/classify
cmake_minimum_required(VERSION 3.21)
project(classify LANGUAGES C CXX)

find_package(digits CONFIG REQUIRED)

add_executable(classify classify.c)
add_executable(classify_cpp classify.cpp)

foreach(program classify classify_cpp)
  target_link_libraries(${program} PRIVATE digits::digits)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Werror)
  target_link_options(${program} PRIVATE -static -Wl,--gc-sections)
endforeach()
target_compile_features(classify_cpp PRIVATE cxx_std_17)
