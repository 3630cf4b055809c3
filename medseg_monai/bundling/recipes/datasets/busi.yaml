title: BUSI breast lesions
modality: ultrasound
sources: [busi]
train:
  reader: busi
  include_normal: true
  reader_options: {include_normal: "@include_normal"}
  classes: [background, lesion]
  in_channels: 1
  # The probe is always at the top of the image.
  warp: {flip_axes: [1], degrees: 15}
paper:
  fmbff:
    fold: 0
    fold_role: test
    warp#degrees: 180
    warp#degree_step: 30
    color#prob: 1
    color#contrast: 0
    color#tint: 0
