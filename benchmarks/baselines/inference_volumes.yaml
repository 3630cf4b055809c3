# Overrides inference.yaml for BraTS. Slices keep their 240 x 240 pixels, so nothing needs inverting.
batch_size: 1
network_def#in_channels: 4
network_def#classes: 4
preprocessing#transforms:
  - {_target_: LoadImaged, keys: image}
  - {_target_: EnsureChannelFirstd, keys: image}
  - {_target_: NormalizeIntensityd, keys: image, nonzero: true, channel_wise: true}
inferer: {_target_: SliceInferer, roi_size: [240, 240], spatial_dim: 2, sw_batch_size: 8}
postprocessing#transforms:
  - {_target_: AsDiscreted, keys: pred, argmax: true}
  - _target_: SaveImaged
    keys: pred
    output_dir: "@output_dir"
    output_dtype: uint8
    separate_folder: false
    print_log: false
