title: the fused-attention hybrid
summary: A deformable-convolution branch beside a fused-attention transformer branch. It has no published weights.
train:
  batch_size: 4
  default_steps: 8000
  learning_rate: 4.0e-3
  pretrained: false
  size: small
  case: 1
  network_def:
    _target_: medseg_monai.networks.FusedAttentionNet
    size: "@size"
    case: "@case"
  optimizer: {_target_: medseg_monai.training.Muon}
# The paper's protocol. A dataset recipe adds what the paper states for that dataset.
paper:
  size: paper
  method: cross_level
  labeled_fraction: 0.2
  test_fraction: 0.1
  epochs: 50
  batch_size: 4
  unlabeled_batch_size: 4
  image_size: 256
  tiled: false
  spacing: null
  fixed_axes: []
  learning_rate: 1.0e-4
  optimizer#_target_: torch.optim.AdamW
  optimizer#weight_decay: 0.1
  schedule: plateau
  schedules#plateau#decay: 1
  val_interval: 1
  warp#flip_axes: [1]
  warp#degrees: 15
  warp#zoom: [1, 1]
  warp#shift: 0
  color#prob: 0
  methods#cross_level#total#contrastive_weight: 1
  methods#cross_level#total#consistency_weight: 1
  methods#cross_level#consistency#detach_whole: false
