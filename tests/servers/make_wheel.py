"""Prints a wheel of the module `extra`, in the version that is its argument."""

import io
import sys
import zipfile

version, content = sys.argv[1], io.BytesIO()
with zipfile.ZipFile(content, "w") as wheel:
    wheel.writestr("extra.py", f"VERSION = {version!r}\n")
    about = f"extra-{version}.dist-info"
    wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: extra\nVersion: {version}\n")
    wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr(f"{about}/RECORD", "")
sys.stdout.buffer.write(content.getvalue())
