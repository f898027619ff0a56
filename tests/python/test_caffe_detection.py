"""SSD's priors, and its choice of boxes."""

import numpy as np
import pytest
from caffe_support import CaffeNet


def test_priors_come_in_the_order_of_ssd(heddle):
    net = CaffeNet()
    features, picture = net.input(1, 1, 2, 3), net.input(1, 1, 40, 90)
    root = np.sqrt(2)
    for settings, sizes, step, variances in [
        (  # the fraction of a size is dropped, and a ratio that flipping gave is not repeated
            "min_size: 20.9 max_size: 45 aspect_ratio: [2, 0.5] variance: [0.1, 0.1, 0.2, 0.2]",
            [(20, 20), (30, 30), (20 * root, 20 / root), (20 / root, 20 * root)],
            (30, 20),
            [0.1, 0.1, 0.2, 0.2],
        ),
        (
            "min_size: [10, 30] aspect_ratio: 4 flip: false clip: true step_w: 16 step_h: 8",
            [(10, 10), (20, 5), (30, 30), (60, 15)],
            (16, 8),
            [0.1] * 4,
        ),
    ]:
        centres = np.array([(x + 0.5, y + 0.5) for y in range(2) for x in range(3)])[:, None] * step
        boxes = np.concatenate([centres - np.divide(sizes, 2), centres + np.divide(sizes, 2)], 2) / [
            90,
            40,
            90,
            40,
        ]
        boxes = boxes.clip(0, 1) if "clip" in settings else boxes
        top = [[boxes.ravel(), np.tile(variances, 24)]]
        net.layer("PriorBox", [features, picture], f"prior_box_param {{ {settings} }}", top)
    net.compare(heddle)


# The first two overlap by 0.6 of their union.
PRIORS = np.array([[0, 0, 0.4, 0.4], [0.1, 0, 0.5, 0.4], [0.6, 0.5, 0.8, 0.9]])
VARIANCES = np.tile([0.1, 0.1, 0.2, 0.2], (3, 1))
SCORES = np.array(
    [[[0.9, 0.7, 0.2], [0.9, 0.8, 0.6], [0.9, 0.3, 0.95]], [[0.9, 0, 0], [0.9, 0, 0], [0.9, 0.5, 0]]]
)


def detect(net, settings, rows, offsets=None):
    offsets = np.zeros((2, 12)) if offsets is None else offsets
    bottoms = [
        net.feed(offsets),
        net.feed(SCORES.reshape(2, 9)),
        net.feed([[PRIORS.ravel(), VARIANCES.ravel()]]),
    ]
    net.layer("DetectionOutput", bottoms, f"detection_output_param {{ num_classes: 3 {settings} }}", [[rows]])


def unmoved(*found):
    return [
        [picture, label, SCORES[picture, prior, label], *PRIORS[prior]] for picture, label, prior in found
    ]


def test_boxes_are_chosen_by_score_and_overlap(heddle, device):
    net = CaffeNet()
    for settings, found in [
        ("nms_param { nms_threshold: 0.5 }", [(0, 1, 1), (0, 1, 2), (0, 2, 2), (0, 2, 1), (1, 1, 2)]),
        (
            "nms_param { nms_threshold: 0.7 top_k: 2 }",
            [(0, 1, 1), (0, 1, 0), (0, 2, 2), (0, 2, 1), (1, 1, 2)],
        ),
        ("nms_param { nms_threshold: 0.7 top_k: 2 eta: 0.8 }", [(0, 1, 1), (0, 2, 2), (0, 2, 1), (1, 1, 2)]),
        ("keep_top_k: 2", [(0, 1, 1), (0, 2, 2), (1, 1, 2)]),
        ("keep_top_k: 1 background_label_id: 2", [(0, 0, 0), (1, 0, 0)]),
    ]:
        detect(net, f"confidence_threshold: 0.25 {settings}", unmoved(*found))
    detect(net, "confidence_threshold: 0.99", [[0] + [-1] * 6, [1] + [-1] * 6])
    net.compare(heddle, device)


def test_one_detection_prints_as_a_row(heddle):
    net = CaffeNet()
    detect(net, "confidence_threshold: 0.92", unmoved((0, 2, 2)))
    heddle.run(net.save(heddle.folder), net.feeds)
    done = heddle(
        "run", "net.prototxt", "--device", "cpu", *(f"--input=x{at}=input{at}.npy" for at in range(3))
    )
    assert done.stdout.split()[-7:] == ["0", "2", "0.95", "0.6", "0.5", "0.8", "0.9"], done.stderr


@pytest.mark.parametrize("shared", [True, False])
def test_offsets_move_priors_by_each_code(heddle, shared):
    net = CaffeNet()
    offsets = net.values(2, 3, 1 if shared else 3, 4)
    offset, prior, side = offsets[0, 2, -1], PRIORS[2], np.tile(PRIORS[2, 2:] - PRIORS[2, :2], 2)
    shift = offset * VARIANCES[2]
    centre, half = prior[:2] + side[:2] * (0.5 + shift[:2]), side[:2] * np.exp(shift[2:]) / 2
    for settings, box in [
        ("", prior + shift),
        ("code_type: CORNER_SIZE variance_encoded_in_target: true", prior + offset * side),
        ("code_type: CENTER_SIZE", [*centre - half, *centre + half]),
    ]:
        settings += f" share_location: {shared} confidence_threshold: 0.92"
        detect(net, settings, [[0, 2, 0.95, *box]], offsets.reshape(2, -1))
    net.compare(heddle)
