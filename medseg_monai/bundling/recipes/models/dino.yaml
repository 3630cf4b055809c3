title: DinoSegNet
summary: A pretrained DINOv2 encoder under a small decoder. It needs the fewest labels.
train:
  batch_size: 4
  learning_rate: 3.0e-3
  encoder_rate_factor: 0.0075
  unfrozen_blocks: 8
  cached_views: 0
  clicks: true
  network_def:
    _target_: medseg_monai.networks.DinoSegNet
    encoder: vit_small_patch14_dinov2.lvd142m
    unfrozen_blocks: "@unfrozen_blocks"
    clicks: "@clicks"
    pixels_per_token: 16
  methods:
    supervised: {cutmix: 0.5}
    weak_to_strong: {labeled_cutmix: 0.5}
# For work that needs many quick steps more than a learning encoder: tiles, slices and short rounds of annotation.
frozen: {unfrozen_blocks: 0, cached_views: 16, batch_size: 8}
