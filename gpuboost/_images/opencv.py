"""OpenCV's cascade files: reading both layouts, and writing the newer one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, indent, tostring

import numpy as np
from defusedxml.ElementTree import parse

from gpuboost._errors import require
from gpuboost._images.cascade import Cascade
from gpuboost._layout.runs import starts_of

_MOST_BYTES = 1 << 26  # OpenCV's largest has 3 MB
_Feature = tuple[list[int], list[float], bool]  # boxes, weights, whether it is tilted
_Columns = defaultdict[str, list[Any]]  # the arrays of a cascade, as they grow


def read_cascade(path: Path) -> Cascade:
    try:
        require(path.stat().st_size <= _MOST_BYTES, f"at most {_MOST_BYTES >> 20} MiB")
        storage = parse(path, forbid_dtd=True).getroot()
        require(storage.tag == "opencv_storage", f"<opencv_storage>, not <{storage.tag}>")
        root = _child(storage, "*")
        with np.errstate(over="ignore"):  # to infinity, which the cascade refuses
            cascade = _read_new(root) if root.find("size") is None else _read_old(root)
        require(len(cascade), "at least one stage")
        if root.find("stageNum") is not None and _numbers(root, "stageNum", 1, int) != [len(cascade)]:
            raise ValueError(f"its stageNum does not match its {len(cascade)} stages")
    except (ParseError, ValueError, OverflowError, LookupError) as error:
        raise ValueError(f"{path} is damaged, or is not a cascade that can be run: {error}.") from error
    return cascade


def _read_new(root: Element) -> Cascade:
    for tag, known in ("stageType", ["BOOST"]), ("featureType", ["HAAR", "LBP"]):
        if (kind := _numbers(root, tag, 1, str)[0].strip('"')) not in known:
            raise ValueError(f"its {tag} is {kind}, and only {' and '.join(known)} cascades are read")
    is_lbp, columns = kind == "LBP", _Columns(list)
    features = [_read_feature(feature, is_lbp) for feature in _child(root, "features")]
    for stage in _child(root, "stages"):
        columns["stage_threshold"] += _numbers(stage, "stageThreshold", 1)
        columns["n_trees"].append(len(trees := _child(stage, "weakClassifiers")))
        for tree in trees:
            leaves, size = _numbers(tree, "leafValues"), 11 if is_lbp else 4
            words = _numbers(tree, "internalNodes", size * (len(leaves) - 1), str)
            columns["n_nodes"].append(len(leaves) - 1)
            for first in range(0, len(words), size):
                left, right, feature, *test = words[first : first + size]
                links = [int(left), int(right)]
                columns["children"].append([max(link, 0) for link in links])
                columns["votes"].append([0 if link > 0 else _item(leaves, -link, "leaf") for link in links])
                columns["threshold"].append(0 if is_lbp else float(test[0]))
                columns["codes"].append([int(word) for word in test] if is_lbp else [0] * 8)
                _add_feature(columns, _item(features, int(feature), "feature"))
    if set(columns["n_nodes"]) == {1}:  # OpenCV then takes the first leaf as the left, whatever the links say
        columns["votes"] = [
            _numbers(tree, "leafValues") for tree in root.iterfind("stages/*/weakClassifiers/*")
        ]
    height, width = (_numbers(root, side, 1, int)[0] for side in ("height", "width"))
    return Cascade.of(height, width, is_lbp, **columns)


def _read_old(root: Element) -> Cascade:
    columns = _Columns(list)
    for stage in _child(root, "stages"):
        columns["stage_threshold"] += _numbers(stage, "stage_threshold", 1)
        columns["n_trees"].append(len(trees := _child(stage, "trees")))
        columns["n_nodes"] += [len(tree) for tree in trees]
        for node in (node for tree in trees for node in tree):
            sides = [
                (0, *_numbers(node, f"{side}_val", 1))
                if node.find(f"{side}_node") is None
                else (_numbers(node, f"{side}_node", 1, int)[0] or -1, 0)  # the root is no child
                for side in ("left", "right")
            ]
            columns["children"].append([child for child, _ in sides])
            columns["votes"].append([vote for _, vote in sides])
            columns["threshold"] += _numbers(node, "threshold", 1)
            _add_feature(columns, _read_feature(_child(node, "feature"), False))
    width, height = _numbers(root, "size", 2, int)
    return Cascade.of(height, width, False, **columns)


def _read_feature(feature: Element, is_lbp: bool) -> _Feature:
    if is_lbp:
        return _numbers(feature, "rect", 4, int) + [0] * 8, [0] * 3, False
    rects = [_numbers(rect, ".", 5, str) for rect in _child(feature, "rects")]
    require(1 <= len(rects) <= 3, f"1 to 3 rectangles in a feature, not {len(rects)}")
    rects += [["0"] * 5] * (3 - len(rects))
    is_tilted = feature.find("tilted") is not None and _numbers(feature, "tilted", 1, int) != [0]
    return [int(word) for rect in rects for word in rect[:4]], [float(rect[4]) for rect in rects], is_tilted


def _add_feature(columns: _Columns, feature: _Feature) -> None:
    for name, value in zip(("boxes", "weights", "is_tilted"), feature, strict=True):
        columns[name].append(value)


def _child(parent: Element, tag: str) -> Element:
    if (child := parent.find(tag)) is None:
        raise ValueError(f"expected <{tag}> in <{parent.tag}>")
    return child


def _numbers(parent: Element, tag: str, count: int | None = None, kind: type = float) -> list[Any]:
    words = (_child(parent, tag).text or "").split()
    require(count in (None, len(words)), f"{count} values in <{tag}>, not {len(words)}")
    return [kind(word) for word in words]


def _item(items: list[Any], index: int, name: str) -> Any:
    if not 0 <= index < len(items):
        raise ValueError(f"{name} {index} is out of range, as there are {len(items)}")
    return items[index]


def cascade_xml(cascade: Cascade) -> bytes:
    """Return the file, in which each node has a feature of its own."""
    storage = Element("opencv_storage")
    root = SubElement(storage, "cascade", type_id="opencv-cascade-classifier")
    kind, n_codes = ("LBP", 256) if cascade.is_lbp else ("HAAR", 0)
    _add(root, stageType=["BOOST"], featureType=[kind], height=[cascade.height], width=[cascade.width])
    _add(SubElement(root, "stageParams"), maxWeakCount=[cascade.n_trees.max()])
    _add(SubElement(root, "featureParams"), maxCatCount=[n_codes])
    _add(root, stageNum=[len(cascade)])
    stages, features = SubElement(root, "stages"), SubElement(root, "features")
    nodes_of_tree = np.split(np.arange(len(cascade.threshold)), starts_of(cascade.n_nodes)[1:-1])
    for first, count, threshold in zip(
        starts_of(cascade.n_trees), cascade.n_trees, cascade.stage_threshold, strict=False
    ):
        _add(stage := SubElement(stages, "_"), maxWeakCount=[count], stageThreshold=[threshold])
        trees = SubElement(stage, "weakClassifiers")
        for nodes in nodes_of_tree[first : first + count]:
            is_leaf = cascade.children[nodes] == 0
            links = np.where(is_leaf, 1 - is_leaf.cumsum().reshape(-1, 2), cascade.children[nodes])
            tests = cascade.codes[nodes] if cascade.is_lbp else cascade.threshold[nodes, None]
            rows = zip(links, nodes, tests, strict=True)
            words = [word for link, node, test in rows for word in (*link, node, *test)]
            _add(SubElement(trees, "_"), internalNodes=words, leafValues=cascade.votes[nodes][is_leaf])
    for boxes, weights, is_tilted in zip(cascade.boxes, cascade.weights, cascade.is_tilted, strict=True):
        feature = SubElement(features, "_")
        if cascade.is_lbp:
            _add(feature, rect=boxes[:4])
            continue
        rects = SubElement(feature, "rects")
        for box, weight in zip(boxes.reshape(3, 4), weights[: 3 if weights[2] else 2], strict=False):
            _add(rects, _=[*box, weight])
        _add(feature, tilted=[int(is_tilted)])
    indent(storage)
    return b'<?xml version="1.0"?>\n' + tostring(storage) + b"\n"


def _add(parent: Element, **children: Iterable[Any]) -> None:
    for tag, values in children.items():
        # Nine digits bring a float32 back exactly.
        words = (f"{value:.8e}" if isinstance(value, np.float32) else str(value) for value in values)
        SubElement(parent, tag).text = " ".join(words)
