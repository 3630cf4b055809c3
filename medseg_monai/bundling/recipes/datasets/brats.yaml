title: BraTS brain tumours
modality: MRI
sources: [brats]
channels: [FLAIR, T1, T1 with contrast, T2]
volumes: true
train:
  reader: brats
  in_channels: 4
  classes: [background, necrotic core, oedema, enhancing tumour]
  mask_coding: {kind: brats}
  intensity: zscore
  image_size: 240
  # A tumor may lie on either side, whatever a few training cases suggest.
  fixed_axes: []
  warp: {flip_axes: [1], degrees: 15, zoom: [0.9, 1.15], shift: 0.05}
  color: {brightness: 0.1, contrast: 0.1}
  strong_color: {brightness: 0.2, contrast: 0.3, tint: 0.1}
  # Many slices lack a class, so Dice is pooled over the batch.
  loss: {batch: true}
paper:
  fused_attention: {}
