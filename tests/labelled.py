"""What the readers' tests compare."""

import scenes

WRITERS = {"coco": scenes.write_coco, "voc": scenes.write_voc, "yolo": scenes.write_yolo}


def contents(dataset):
    """Each split's objects, free of file names and of class order."""
    return {
        split: sorted(
            [(dataset.classes[row["class"]].name, row["box"].round(1).tolist()) for row in image.labels]
            for image in images
        )
        for split, images in dataset.splits.items()
    }


CLEAN = {
    "train": sorted(scenes.scene(seed)[1] for seed in range(3)),
    "val": sorted(scenes.scene(seed)[1] for seed in (3, 4)),
}
