import shutil
from pathlib import Path

import pytest

from medseg_monai.annotation.monai_label.server import get_rejection_reason, run_server

from ...helpers.bundles import get_error_message, make_bundle


@pytest.mark.parametrize("host", ["127.0.0.1:8000", "localhost"])
def test_local_client_is_accepted(host):
    assert get_rejection_reason({"host": host}) is None


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"host": "localhost.page.example:8000"}, "'localhost.page.example:8000'"),
        ({"host": "localhost:8000", "origin": "null"}, "web browsers"),
        ({"host": "localhost:8000", "sec-fetch-site": "same-site"}, "web browsers"),
    ],
)
def test_browser_or_foreign_host_is_rejected(headers, message):
    assert message in get_rejection_reason(headers)


def test_packed_bundle_is_rejected(tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "packed", "zip", make_bundle(tmp_path / "bundle")))
    assert "packed.zip is a file; expected a directory" in get_error_message(run_server, archive, tmp_path, 0)
