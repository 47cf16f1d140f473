"""Writes a root file system with this Python in it to the tar file that is its argument."""

import glob
import os
import re
import subprocess
import sys
import sysconfig
import tarfile

library = sysconfig.get_path("stdlib")
programs = [sys.executable, *glob.glob(f"{library}/lib-dynload/*.so")]
needed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
wheels = sysconfig.get_config_var("WHEEL_PKG_DIR")
UNUSED = re.compile(r"/(test|site-packages|idlelib|tkinter|config-[^/]*)$|\.opt-\d\.pyc$")

with tarfile.open(sys.argv[1], "w", dereference=True) as image:
    for path in {sys.executable, library, *re.findall(r"(/\S+) \(0x", needed), *filter(None, [wheels])}:
        if os.path.exists(path):
            image.add(path, filter=lambda entry: None if UNUSED.search(entry.name) else entry)
    link = tarfile.TarInfo("usr/local/sbin/python3")
    link.type, link.linkname = tarfile.SYMTYPE, sys.executable
    image.addfile(link)
