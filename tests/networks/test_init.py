import json
import subprocess
import sys

from medseg_monai import losses, networks


def test_public_components_build_from_dotted_targets_in_a_fresh_process():
    arguments = {
        "FusedAttentionNet": {"in_channels": 3, "out_channels": 2, "size": "small"},
        "DeformableConv2d": {"in_channels": 3, "out_channels": 2},
    }
    config = {
        name: {"_target_": f"{module.__name__}.{name}", **arguments.get(name, {})}
        for module in (networks, losses)
        for name in module.__all__
    }
    code = (
        "import json, sys; from monai.bundle import ConfigParser; config = json.loads(sys.argv[1]); names = [*config];"
        "parser = ConfigParser(config); print(*(type(parser.get_parsed_content(name)).__name__ for name in names))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, json.dumps(config)], capture_output=True, encoding="utf-8", check=True
    )
    assert result.stdout.split() == list(config)
