"""`graft apply --explain` and `--report`."""

import json
import re
from html.parser import HTMLParser

import onnx
from planted_models import model_from
from support import ROOT, graft

SKIP = ("--surgeons", "FuseSkipLayerNormalization", "--dry_run")
HOSTILE = (
    "\"'></title></text></svg><script>alert(1)</script><img src=x onerror=alert(1)>&lt;{0}\x1b[2J"
)


def norms():
    """One fuses, three have a gain of the wrong shape, and the shape of the last is unknown."""
    wide = " ".join(
        f"t{i} = Add(y{i}, s) [norm{i}] y{i + 1} = LayerNormalization(t{i}, wide)" for i in range(3)
    )
    return model_from(f"""(float[B,S,8] x, float[B,S,8] s, float[8] g, float[1,8] wide) => (z) {{
      t = Add(x, s)  [good] y0 = LayerNormalization<epsilon = 0.5>(t, g)  {wide}
      [mix] m = acme.Mix(y3)  f = Cast<to = 1>(m)  u = Add(f, s)
      [last] z = LayerNormalization(u, g) }}""")


def run(folder, model, *flags, **options):
    source = folder / "in.onnx"
    source.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    return graft("apply", source, *flags, **options)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8", errors="strict"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_equal_layers_share_a_line_and_unproven_is_kept_apart(tmp_path):
    lines = run(tmp_path, norms(), *SKIP, "--explain").stdout.splitlines()
    false, unproven = (line.strip() for line in lines if line.startswith("    "))
    assert false.startswith('declined LayerNormalization "norm0" and 2 like it [shape-mismatch]: ')
    assert '"wide" (float[1,8])' in false
    assert unproven.startswith('unproven LayerNormalization "last" [unproven]: ')
    assert 'unknown after acme.Mix "mix"' in unproven
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]
    assert "norm0" not in run(tmp_path, norms(), *SKIP).stdout


def test_one_wrong_operator_is_a_near_miss(tmp_path):
    rule = """<domain: "pattern"> Mish (x) => (y) { one = Constant<value_float = 1.0>()
        e = Exp(x)  p = Add(e, one)  l = Log(p)  t = Tanh(l)  y = Mul(x, t) }
      <domain: "replacement"> Mish (x) => (y) { y = Mish(x) }"""
    (tmp_path / "rules.onnxtxt").write_text(rule)

    def summary(number, first, second, *flags):
        model = model_from(f"""(float[4] x) => (float[4] y) <float k = {{{number}}}> {{
          e = {first}(x)  p = Add(e, k)  l = Log(p)  [odd] t = {second}(l)  y = Mul(x, t) }}""")
        rules = ("--rules", tmp_path / "rules.onnxtxt")
        return run(tmp_path, model, *rules, "--dry_run", *flags).stdout

    line = 'near miss Mul "y" [near-miss]: it would apply with Tanh in place of Sigmoid "odd"'
    assert line in summary(1.0, "Exp", "Sigmoid", "--explain")
    assert "0 applied" in summary(1.0, "Exp", "Sigmoid", "--explain")
    assert "near" not in summary(1.0, "Exp", "Sigmoid")
    assert "near" not in summary(2.0, "Exp", "Sigmoid", "--explain")
    assert "near" not in summary(1.0, "Abs", "Sigmoid", "--explain")


def test_the_json_report_holds_what_its_page_documents(tmp_path):
    run(tmp_path, norms(), *SKIP, "--report", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    (model,) = report["models"]
    (surgeon,) = model["surgeons"]
    (example,) = surgeon["examples"]
    assert (report["version"], surgeon["applied"], len(surgeon["declines"])) == (1, 1, 4)
    assert [step["op"] for step in example["before"]] == ["Add", "LayerNormalization"]
    assert example["after"] == [
        {
            "op": "com.microsoft.SkipLayerNormalization",
            "inputs": ["x", "s", "g"],
            "outputs": ["y0"],
            "details": ["epsilon=0.5"],
        }
    ]
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "report.md").read_text()))
    for part in (report, model, surgeon, surgeon["declines"][0], example, example["after"][0]):
        assert part.keys() <= documented


def test_the_page_stands_alone_and_shows_the_surgery(tmp_path):
    run(tmp_path, norms(), *SKIP, "--report", tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert page.tags.count("svg") == 2
    assert not {"src", "href"} & page.attributes
    for words in ("12 → 11", "SkipLayerNormalization", "epsilon=0.5", "3 sites", "Not run"):
        assert words in page.text


def test_names_from_the_model_stay_text(tmp_path):
    run(tmp_path, norms(), *SKIP, "--report", tmp_path / "plain.html")
    model = norms()
    for node in model.graph.node:
        node.name = f"{node.name}\u00e9{HOSTILE}"
        for names in (node.input, node.output):
            names[:] = [name + HOSTILE for name in names]
        node.op_type += HOSTILE * (node.domain == "acme")
    for value in (*model.graph.input, *model.graph.output):
        value.name += HOSTILE
    not_unicode = model.SerializeToString().replace("\u00e9".encode(), b"\xff\xc3")
    reports = ("--report", tmp_path / "r.html", "--report", tmp_path / "r.json")
    assert "\x1b" not in run(tmp_path, not_unicode, *SKIP, "--explain", *reports).stdout

    plain, page = Page(tmp_path / "plain.html"), Page(tmp_path / "r.html")
    assert (page.tags, page.attributes) == (plain.tags, plain.attributes)
    assert "good\\xff\\xc3" + HOSTILE.replace("\x1b", "\\x1b") in page.text
    assert json.loads((tmp_path / "r.json").read_text())["version"] == 1


def test_a_report_of_an_unknown_kind_is_refused_before_the_work(tmp_path):
    onnx.save(norms(), tmp_path / "in.onnx")
    words = ("apply", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *SKIP[:2])
    assert ".json or .html" in graft(*words, "--report", tmp_path / "r.txt", status=2).stderr
    assert not (tmp_path / "out.onnx").exists()
