title: ISIC 2018 skin lesions
modality: dermoscopy
sources: [isic2018]
train:
  reader: isic2018
  classes: [background, lesion]
paper:
  # The official training images are split 80/20, and the official test images are scored.
  fmbff: {val_fraction: 0.2, split#excluded_splits: [val]}
  # The paper's ISIC is the 2,594 official training images, split 90/10.
  fused_attention: {split#excluded_splits: [val, test], split#resplit: true}
