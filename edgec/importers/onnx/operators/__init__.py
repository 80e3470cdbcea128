"""The translations, a module for each family. Importing this package fills `table.TRANSLATIONS`."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
