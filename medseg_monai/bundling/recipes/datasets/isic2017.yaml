title: ISIC 2017 skin lesions
modality: dermoscopy
sources: [isic2017]
train:
  reader: isic2017
  classes: [background, lesion]
paper:
  # The official training images are split 80/20, and the official test images are scored.
  fmbff: {val_fraction: 0.2, split#excluded_splits: [val]}
