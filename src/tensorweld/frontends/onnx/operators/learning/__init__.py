"""The domain `ai.onnx.ml`: classical models, as skl2onnx, XGBoost and LightGBM export them."""
