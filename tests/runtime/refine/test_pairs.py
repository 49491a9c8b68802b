import cv2
import numpy as np

from posert.render.splat import draw
from posert.runtime.refine import pairs
from posert.runtime.refine.print_match import print_match


def test_a_pairs_likeness_is_opencvs_back_projection(estimator, shot):
    drawing = draw(estimator.shapes["paper_box"], cv2.Rodrigues(np.array([0.5, 0.4, 0.3]))[0], 0.5, pairs.PAIR_PX)
    image = np.zeros((pairs.PAIR_PX, pairs.PAIR_PX, pairs.CHANNELS), np.uint8)
    pairs.pair(cv2.resize(shot.image, drawing.mask.shape), drawing, image)
    crop, ranges = image[..., :3].copy(), [0, 256] * 3
    under, everywhere = (cv2.calcHist([crop], [0, 1, 2], mask, [16] * 3, ranges) for mask in (drawing.mask, None))
    shares = cv2.Mat((under + 1) / (everywhere + 3), wrap_channels=False)
    assert np.abs(image[..., 3] - cv2.calcBackProject([crop], [0, 1, 2], shares, ranges, 255).astype(int)).max() <= 1
    assert np.array_equal(image[..., pairs.CROP_CHANNELS :], np.dstack([drawing.paint, drawing.surface]))


def test_a_print_matches_by_its_correlation_over_the_weighted_cells():
    rng = np.random.default_rng(0)
    colours = rng.normal(128, 20, (8, 400))
    colours[:3] += colours[4:7] - 128
    (contrast,), (correlation,) = print_match(colours[None], (np.arange(400) < 300)[None])
    seen, drawn = (part - part.mean(1, keepdims=True) for part in (colours[:3, :300], colours[4:7, :300]))
    assert abs(correlation - np.corrcoef(seen.ravel(), drawn.ravel())[0, 1]) < 0.01
    assert abs(contrast - drawn.std() / 30) < 0.001
