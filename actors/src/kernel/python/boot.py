# relume's Python kernel. Its modules arrive as the first line of input, so that no file is needed.
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("relume needs Python 3.9 or later, and this is " + sys.version.split()[0])
# A file in the workspace must not stand in for a standard module here.
sys.path[:] = [entry for entry in sys.path if entry]
import json  # noqa: E402

for name, source in json.loads(sys.stdin.buffer.readline()):
    sys.modules[name] = module = type(sys)(name)
    exec(compile(source, "<relume>", "exec"), vars(module))
module.main()
