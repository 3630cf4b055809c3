title: FM-BFF-Net
summary: A pretrained EfficientNetV2-S encoder with focal modulation, attention and bidirectional feature fusion.
train:
  batch_size: 4
  learning_rate: 2.0e-3
  encoder_rate_factor: 0.25
  fmcab: true
  biffm: true
  vitm: true
  network_def:
    _target_: medseg_monai.networks.FMBFFNet
    encoder: tf_efficientnetv2_s.in21k_ft_in1k
    stages: [0, 1, 2, 3]
    fmcab: "@fmcab"
    biffm: "@biffm"
    vitm: "@vitm"
    full_resolution: false
    dropout: 0.0
# The paper's protocol. A dataset recipe adds what the paper states for that dataset.
paper:
  epochs: 100
  batch_size: 8
  image_size: 256
  spacing: null
  fixed_axes: []
  learning_rate: 1.0e-3
  encoder_rate_factor: 1
  schedule: plateau
  val_interval: 1
  patience: 10
  optimizer#_target_: torch.optim.Adam
  optimizer#weight_decay: 0
  network_def#full_resolution: true
  network_def#dropout: 0.5
  # No augmentation. The warp stays, because it crops or pads an elongated image to image_size.
  warp#flip_axes: []
  warp#degrees: 0
  warp#zoom: [1, 1]
  warp#shift: 0
  color#prob: 0
