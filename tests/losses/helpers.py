import torch


def make_logits(foreground, channels):
    """Return (B, channels, 1, W) logits for foreground probabilities given as one row of pixels for each image."""
    logit = torch.tensor(foreground).logit()[:, None, None]
    return logit if channels == 1 else torch.cat([torch.zeros_like(logit), logit], dim=1)
