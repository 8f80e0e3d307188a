"""What needs PyTorch, which is optional. Import this package only when a fit needs it."""

from consensio._torch._gradient import GradientDescent, label_losses, one_torch_thread, tensor_maker
