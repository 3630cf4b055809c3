title: ISIC 2016 skin lesions
modality: dermoscopy
sources: [isic2016]
train:
  reader: isic2016
  classes: [background, lesion]
paper:
  fmbff: {val_fraction: 0.2}
