# The baseline of prediction.py: a stock MONAI bundle around segmentation_models_pytorch's U-Net, for 2D images.
# One sigmoid channel avoids an argmax at full size, which would cost more than all its other steps.
imports: [$import json, $import pathlib]
datalist: null
checkpoint: null
output_dir: null
device: cpu
batch_size: 4
num_workers: 2
network_def:
  _target_: segmentation_models_pytorch.Unet
  encoder_name: tu-tf_efficientnetv2_s
  encoder_weights: null
  in_channels: 3
  classes: 1
network: $@network_def.to(@device)
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: LoadImaged, keys: image}
    - {_target_: EnsureChannelFirstd, keys: image}
    - {_target_: Resized, keys: image, spatial_size: [256, 256], mode: bilinear}
    - {_target_: ScaleIntensityd, keys: image}
dataset:
  _target_: Dataset
  data: $json.loads(pathlib.Path(@datalist).read_bytes())
  transform: "@preprocessing"
dataloader: {_target_: DataLoader, dataset: "@dataset", batch_size: "@batch_size", num_workers: "@num_workers"}
inferer: {_target_: SimpleInferer}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: Activationsd, keys: pred, sigmoid: true}
    - {_target_: Invertd, keys: pred, transform: "@preprocessing", orig_keys: image, nearest_interp: false, device: "@device"}
    - {_target_: AsDiscreted, keys: pred, threshold: 0.5}
    - _target_: SaveImaged
      keys: pred
      output_dir: "@output_dir"
      output_ext: .png
      output_dtype: uint8
      scale: 255
      separate_folder: false
      print_log: false
evaluator:
  _target_: SupervisedEvaluator
  device: $torch.device(@device)
  val_data_loader: "@dataloader"
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  amp: $@device != 'cpu' # MONAI's engines use mixed precision only on a GPU.
  val_handlers:
    - {_target_: CheckpointLoader, load_path: "@checkpoint", load_dict: {model: "@network"}}
run: [$@evaluator.run()]
