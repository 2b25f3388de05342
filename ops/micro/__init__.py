"""The custom ops of TFLite Micro."""
