title: Kvasir-SEG polyps
modality: colonoscopy
sources: [kvasir_seg]
train:
  reader: kvasir_seg
  classes: [background, polyp]
  test_fraction: 0.1
paper:
  fmbff: {}
  fused_attention: {}
