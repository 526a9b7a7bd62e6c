"""Other libraries' detections, as rows to hold ours against."""

import numpy as np
import torch

from rdet2.agreement import Tolerance, agreement

SCORE_FOR_SCORE = Tolerance(score=1e-3, pixels=0.05, side=0, least_agreement=1)


def table(boxes, scores, class_ids):
    return np.column_stack([boxes, scores, class_ids]).astype(np.float64)


def share_equal(expected, found):
    return agreement(expected, found.table(), SCORE_FOR_SCORE)


@torch.no_grad()
def torchvision_rows(model, image):
    (found,) = model.eval()([torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255])
    return table(found["boxes"], found["scores"], found["labels"])


@torch.no_grad()
def transformers_rows(model, image):
    from transformers import DetrImageProcessor

    processor = DetrImageProcessor(do_resize=False)
    outputs = model.eval()(**processor(image, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[image.size[::-1]])
    return table(np.clip(found["boxes"].numpy(), 0, image.size * 2), found["scores"], found["labels"])
