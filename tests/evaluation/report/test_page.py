import base64
import hashlib
import json
import re

from medseg_monai.evaluation import write_results

from ..helpers import make_score, read_csv


def test_report_escapes_names_and_has_no_external_resources(tmp_path):
    markup = "</script><img src=x onerror=alert(1)>"
    scores = [make_score(name, 5, 10, subset=name) for name in (markup, "=cmd|' /C calc'!A0", "caf\udce9 超声")]
    write_results(scores, tmp_path, title=markup, notes=[markup], curves=[{"step": 1, markup: 1}])

    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    table_json, script = re.findall(r"<script[^>]*>(.*?)</script>", html, re.DOTALL)
    assert "<img src=x" not in html
    assert {row[0] for row in json.loads(table_json)} == {score.id for score in scores}
    assert base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() in html
    assert set(re.findall(r'(?:src|href)="(\w*)', html)) == {"data"}
    assert "'=cmd|' /C calc'!A0" in [row["case"] for row in read_csv(tmp_path / "cases.csv")]
