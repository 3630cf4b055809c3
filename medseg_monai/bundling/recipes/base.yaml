# What every bundle shares. A model recipe and then a dataset recipe are merged over it.
# YAML reads 1e-4 as a string: write 1.0e-4.
train:
  bundle_root: .
  dataset_dir: null
  unlabeled_dir: null
  ckpt_dir: $str(@bundle_root) + '/models'
  output_dir: $str(@bundle_root) + '/runs'
  device: $'cuda' if torch.cuda.is_available() else 'cpu'
  epochs: null
  max_minutes: null
  default_steps: 2000
  batch_size: 8
  unlabeled_batch_size: null
  learning_rate: 1.0e-3
  encoder_rate_factor: 1
  schedule: cosine
  val_interval: null
  patience: null
  image_size: 256
  method: supervised
  teacher: null
  cached_views: 0
  pretrained: true
  finetune_from: null
  resume: false
  amp: true
  seed: 0
  fold: null
  fold_role: val
  labeled_fraction: 1.0
  test_fraction: 0.2
  val_fraction: 0.1
  reader: folder
  reader_options: {}
  in_channels: 3
  classes: [background, foreground]
  mask_coding: {kind: binary}
  intensity: robust
  tiled: false
  spacing: auto
  slice_plane: auto
  fixed_axes: auto

  network_def:
    _target_: null
    in_channels: "@in_channels"
    out_channels: $len(@classes)
  network: "@network_def"
  model:
    _target_: medseg_monai.bundling.config.describe_model
    network_id: network_def
    in_channels: "@in_channels"
    classes: "@classes"
    image_size: "@image_size"
    tiled: "@tiled"
    intensity: "@intensity"
    mask_coding: "@mask_coding"
    reader: "@reader"
    planning:
      cases: "@train#dataset#data"
      spacing: "@spacing"
      slice_plane: "@slice_plane"
      fixed_axes: "@fixed_axes"
      padding: "@warp#padding"
  split:
    _target_: medseg_monai.training.DatasetSplit
    dataset_dir: "@dataset_dir"
    unlabeled_dir: "@unlabeled_dir"
    reader: "@reader"
    reader_options: "@reader_options"
    channels: "@in_channels"
    seed: "@seed"
    split_seed: 0
    fold: "@fold"
    fold_role: "@fold_role"
    labeled_fraction: "@labeled_fraction"
    test_fraction: "@test_fraction"
    val_fraction: "@val_fraction"
    keep_predefined_split: false

  warp:
    _target_: medseg_monai.transforms.RandWarpd
    keys: [image, label, pseudo]
    size: "@image_size"
    flip_axes: [0, 1]
    degrees: 180
    fixed_axes: $@model.fixed_axes
    zoom: [0.75, 1.3]
    shift: 0.1
    # Black corners would shift batch normalisation's statistics away from those of real images.
    padding: reflection
  color:
    _target_: medseg_monai.transforms.RandColord
    keys: image
    brightness: 0.2
    contrast: 0.2
    saturation: 0.2
    tint: 0.05
  strong_color:
    _target_: medseg_monai.transforms.RandColord
    keys: image
    brightness: 0.4
    contrast: 0.4
    saturation: 0.5
    tint: 0.15
    blur: 0.4

  loss:
    _target_: medseg_monai.losses.SupervisedLoss
    batch: false
  methods:
    supervised:
      _target_: medseg_monai.training.Supervised
      cutmix: 0
    cross_level:
      _target_: medseg_monai.training.CrossLevel
      contrastive: {_target_: medseg_monai.losses.CrossLevelContrastiveLoss, temperature: 0.07, detach_patches: false}
      consistency: {_target_: medseg_monai.losses.PatchConsistencyLoss, grid: 4, detach_whole: true}
      # At the paper's weights of 1, these two losses dominate the supervised one.
      total: {_target_: medseg_monai.losses.CrossLevelTotalLoss, contrastive_weight: 0.1, consistency_weight: 0.0625}
    weak_to_strong:
      _target_: medseg_monai.training.WeakToStrong
      strong_augmentation: {_target_: Compose, transforms: ["@strong_color"]}
      confidence: 0.9
      first_teacher: "@teacher"
  optimizer:
    _target_: torch.optim.AdamW
    params:
      _target_: medseg_monai.training.parameter_groups
      network: "@network"
      learning_rate: "@learning_rate"
      encoder_factor: "@encoder_rate_factor"
    lr: "@learning_rate"
    weight_decay: 0.01
    fused: true
  schedules:
    cosine: {_target_: medseg_monai.training.CosineSchedule}
    plateau: {_target_: medseg_monai.training.PlateauSchedule, decay: 0.75, patience: 7}

  train:
    preprocessing:
      _target_: Compose
      transforms:
        - _target_: medseg_monai.transforms.LoadScand
          channels: $@model.in_channels
          size: $@model.resize_to
          plan: $@model.plan
          mask_coding: $@model.mask_coding
          classes: $@model.classes
        - {_target_: medseg_monai.transforms.ResizeScand, keys: [image, label], size: $@model.resize_to}
        - &scale {_target_: medseg_monai.transforms.ScaleScand, keys: image, intensity: $@model.intensity, plan: $@model.plan}
    dataset:
      _target_: medseg_monai.training.SliceDataset
      data: $@split.parts.train
      transform: "@train#preprocessing"
      tile_size: $@model.tile_size
    unlabeled_dataset:
      _target_: medseg_monai.training.SliceDataset
      data: $@split.parts.unlabeled
      transform: "@train#preprocessing"
      tile_size: $@model.tile_size
    batches:
      _target_: medseg_monai.training.Batches
      labeled: "@train#dataset"
      unlabeled: "@train#unlabeled_dataset"
      augmentation: {_target_: Compose, transforms: ["@warp", "@color"]}
      batch_size: "@batch_size"
      unlabeled_batch_size: "@unlabeled_batch_size"
      cached_views: "@cached_views"
      seed: "@seed"
    inferer:
      _target_: medseg_monai.inference.SegmentationInferer
      tile_size: $@model.tile_size
      padding: $@model.padding
      amp: "@amp"
    handlers: []
    trainer:
      _target_: medseg_monai.training.Trainer
      device: "@device"
      model: "@model"
      network: "@network"
      starting_weights:
        {_target_: medseg_monai.training.StartingWeights, pretrained: "@pretrained", finetune_from: "@finetune_from"}
      method: {_target_: medseg_monai.bundling.config.choose, setting: method, value: "@method", options: "@methods"}
      loss: "@loss"
      optimizer: "@optimizer"
      schedule:
        {_target_: medseg_monai.bundling.config.choose, setting: schedule, value: "@schedule", options: "@schedules"}
      split: "@split"
      batches: "@train#batches"
      validator: "@validate#evaluator"
      ckpt_dir: "@ckpt_dir"
      output_dir: "@output_dir"
      max_epochs: "@epochs"
      max_minutes: "@max_minutes"
      default_steps: "@default_steps"
      val_interval: "@val_interval"
      patience: "@patience"
      amp: "@amp"
      cuda_graphs: true
      click_share: 0.25
      resume: "@resume"
      checkpoint_seconds: 60
      config: {_target_: medseg_monai.bundling.config.current_config}
      train_handlers: "@train#handlers"
  validate:
    preprocessing: "@train#preprocessing"
    inferer: "@train#inferer"
    dataset:
      _target_: medseg_monai.training.SliceDataset
      data: $@split.parts.val
      transform: "@validate#preprocessing"
      slices_per_volume: 24
    evaluator:
      _target_: medseg_monai.training.Validator
      dataset: "@validate#dataset"
      inferer: "@validate#inferer"
      regions: $@model.scored_regions
  initialize:
    - {_target_: medseg_monai.bundling.config.check_settings, config_files: [train.json]}
  training: [$@train#trainer.run()]
  run: "@training"

# Merged over train.json. A setting that is null here follows models/model.json.
evaluate:
  output_dir: $str(@bundle_root) + '/eval'
  part: test
  image_size: null
  reader: null
  mask_coding: null
  flip: false
  amp: true
  runtime: torch
  ensemble: []
  model_dirs: &model_dirs $list(@ensemble) or [@ckpt_dir]
  model:
    _target_: medseg_monai.bundling.config.trained_model
    ckpt_dir: $@model_dirs[0]
    image_size: "@image_size"
    reader: "@reader"
    mask_coding: "@mask_coding"
  test_dataset:
    _target_: Dataset
    data:
      _target_: medseg_monai.inference.cases_to_score
      dataset_dir: "@dataset_dir"
      reader: $@model.reader
      reader_options: "@reader_options"
      part: "@part"
      model_dirs: "@model_dirs"
    transform:
      _target_: Compose
      transforms:
        - "@train#preprocessing#transforms#0"
        - &resize_image {_target_: medseg_monai.transforms.ResizeScand, keys: image, size: $@model.resize_to}
        - "@train#preprocessing#transforms#2"
  evaluator:
    _target_: medseg_monai.inference.Evaluator
    device: "@device"
    dataset: "@test_dataset"
    part: "@part"
    model: "@model"
    model_dirs: "@model_dirs"
    network: $@model.build_network()
    runtime: "@runtime"
    inferer: &inferer
      _target_: medseg_monai.inference.SegmentationInferer
      tile_size: $@model.tile_size
      padding: $@model.padding
      flip: "@flip"
      fixed_axes: $@model.fixed_axes
      amp: "@amp"
    postprocessing:
      _target_: Compose
      transforms:
        - {_target_: medseg_monai.transforms.Uncertaintyd}
        - {_target_: medseg_monai.transforms.RestoreMaskd, probabilities: true}
    output_dir: "@output_dir"
  initialize:
    - {_target_: medseg_monai.bundling.config.check_settings, config_files: [train.json, evaluate.json]}
    - {_target_: medseg_monai.bundling.evaluation_settings.check_evaluation_settings}
  evaluation: [$@evaluator.run()]
  run: "@evaluation"

inference:
  bundle_root: .
  dataset_dir: null
  ckpt_dir: $str(@bundle_root) + '/models'
  output_dir: $str(@bundle_root) + '/predictions'
  device: $'cuda' if torch.cuda.is_available() else 'cpu'
  image_size: null
  flip: false
  amp: true
  runtime: torch
  probabilities: false
  uncertainty: false
  ensemble: []
  model_dirs: *model_dirs
  model:
    _target_: medseg_monai.bundling.config.trained_model
    ckpt_dir: $@model_dirs[0]
    image_size: "@image_size"
    untrained: null # The generator fills this in from train.json.
  network_def: $@model.build_network()
  preprocessing:
    _target_: Compose
    transforms:
      - _target_: medseg_monai.transforms.LoadScand
        channels: $@model.in_channels
        size: $@model.resize_to
        plan: $@model.plan
      - *resize_image
      - *scale
  dataset:
    _target_: Dataset
    data: {_target_: medseg_monai.inference.inputs_to_predict, dataset_dir: "@dataset_dir", model: "@model"}
    transform: "@preprocessing"
  inferer: *inferer
  postprocessing:
    _target_: Compose
    transforms:
      - {_target_: medseg_monai.transforms.Uncertaintyd, with_map: "@uncertainty"}
      - {_target_: medseg_monai.transforms.RestoreMaskd, probabilities: "@probabilities"}
      - _target_: medseg_monai.transforms.SaveMaskd
        output_dir: "@output_dir"
        mask_coding: $@model.mask_coding
        class_count: $len(@model.classes)
      - {_target_: medseg_monai.transforms.ForMonaiLabeld}
  handlers: []
  evaluator:
    _target_: medseg_monai.inference.Predictor
    device: "@device"
    dataset: "@dataset"
    model: "@model"
    model_dirs: "@model_dirs"
    network: "@network_def"
    runtime: "@runtime"
    inferer: "@inferer"
    postprocessing: "@postprocessing"
    output_dir: "@output_dir"
    val_handlers: "@handlers"
  initialize:
    - {_target_: medseg_monai.bundling.config.check_settings, config_files: [inference.json]}
  inference: [$@evaluator.run()]
  run: "@inference"
