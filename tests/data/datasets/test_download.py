import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from medseg_monai.data import DATASETS, download_dataset, find_cases
from medseg_monai.errors import InputError

from ...helpers.datasets import write_dsb2018, write_kvasir_seg


@pytest.fixture
def server_dir(tmp_path, monkeypatch):
    """The root of a loopback server that replaces every dataset's archive host."""
    directory = tmp_path / "server_dir"
    directory.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        for name, info in DATASETS.items():
            urls = tuple(f"http://127.0.0.1:{server.server_port}/{url.rpartition('/')[2]}" for url in info.archives)
            monkeypatch.setitem(DATASETS, name, replace(info, archives=urls))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield directory
        server.shutdown()


def test_download_is_readable_and_not_repeated(tmp_path, server_dir, caplog):
    write_kvasir_seg(tmp_path / "source")
    shutil.make_archive(server_dir / "kvasir-seg", "zip", tmp_path / "source")
    download_dataset("kvasir_seg", tmp_path / "data")
    assert len(find_cases(tmp_path / "data", "kvasir_seg")) == 8
    (server_dir / "kvasir-seg.zip").unlink()
    download_dataset("polyp", tmp_path / "data")
    assert DATASETS["cvc_clinicdb"].url in caplog.text


def test_archive_without_root_directory_is_extracted_into_one(tmp_path, server_dir):
    write_dsb2018(tmp_path / "source")
    shutil.make_archive(server_dir / "stage1_train", "zip", tmp_path / "source/stage1_train")
    download_dataset("nuclei", tmp_path / "data")
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["stage1_train"]
    assert len(find_cases(tmp_path / "data", "nuclei")) == 5


@pytest.mark.parametrize("content", [None, b"<html>Please log in</html>"])
def test_failed_download_leaves_no_files(tmp_path, server_dir, content):
    if content:
        (server_dir / "kvasir-seg.zip").write_bytes(content)
    with pytest.raises(InputError, match=r"Cannot download .*kvasir-seg.zip"):
        download_dataset("kvasir_seg", tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())


def test_dataset_without_archive_reports_publisher_url(tmp_path, server_dir):
    with pytest.raises(InputError, match=r"monuseg\.grand-challenge\.org"):
        download_dataset("monuseg", tmp_path)
    with pytest.raises(InputError, match="Expected one of: kvasir_seg"):
        download_dataset("kvasir", tmp_path)
