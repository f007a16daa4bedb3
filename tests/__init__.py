import sys

sys.dont_write_bytecode = False  # with PYTHONDONTWRITEBYTECODE, every worker of every run would compile every module
