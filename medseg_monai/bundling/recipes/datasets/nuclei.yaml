title: cell nuclei (DSB 2018 and MoNuSeg)
modality: microscopy
sources: [dsb2018, monuseg]
train:
  reader: nuclei
  classes: [background, nucleus]
  test_fraction: 0.1
  tiled: true
paper:
  fused_attention:
    # The paper splits all 714 images 90/10, including MoNuSeg's test images.
    split#resplit: true
    # It resizes every image to 256 x 256. A plan would tile DSB 2018's elongated images.
    model#planning: null
