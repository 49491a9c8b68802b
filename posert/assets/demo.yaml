image_width: 640
image_height: 480
camera_name: demo
camera_matrix:
  rows: 3
  cols: 3
  data: [620, 0, 319.5, 0, 620, 239.5, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [0, 0, 0, 0, 0]
