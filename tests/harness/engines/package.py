"""Makes `import icesql` load the checkout's package, on the build that ICESQL belongs to.

A wheel would need a build of its own. So the package is put together from links, beside the binary.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from tests.harness.engines.icesql import binary

SOURCE = Path(__file__).parents[3] / "python"


def use_package() -> Path:
    """Puts the package on the path of this process and its children, and returns its parent.

    ICESQL_PACKAGE names a directory in which pip has installed the package, to use that instead.
    """
    home = Path(os.environ.get("ICESQL_PACKAGE") or _assemble())
    if str(home) not in sys.path:
        sys.path.insert(0, str(home))
        inherited = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(home), inherited]))
    return home


def _assemble() -> Path:
    build = binary().parent
    native = build / ("lib_native.dylib" if sys.platform == "darwin" else "lib_native.so")
    if not native.exists():
        raise RuntimeError(f"{native} is missing: see docs/contributing.md for how to build it")
    package = build / "python" / "icesql"
    package.mkdir(parents=True, exist_ok=True)
    targets = {it.name: it for it in (SOURCE / "icesql").iterdir() if it.name != "__pycache__"}
    for name, target in (targets | {"_native.abi3.so": native}).items():
        link = package / name
        # Checkouts may share a build directory, and test runs may start together.
        if link.is_symlink() and link.readlink() != target:
            link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(target)
    return package.parent
