import subprocess
import sys


def test_data_package_does_not_import_torch():
    code = "import sys, medseg_monai.data; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
