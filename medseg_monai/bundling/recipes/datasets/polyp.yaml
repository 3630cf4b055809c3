title: polyps (Kvasir-SEG and CVC-ClinicDB)
modality: colonoscopy
sources: [kvasir_seg, cvc_clinicdb, cvc_colondb, cvc_300]
train:
  reader: polyp
  classes: [background, polyp]
  test_fraction: 0.1
paper:
  fmbff: {}
