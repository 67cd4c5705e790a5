from functools import partial
from types import SimpleNamespace

import torch
import torch.nn.functional as F

from benchmarks.harness import Job
from benchmarks.training.problems import RATE, VISCOSITY, loss


def _network(problem, params, x):
    for i in range(0, len(params), 2):
        x = F.linear(x, params[i], params[i + 1])
        x = getattr(torch, problem.activation)(x) if i + 2 < len(params) else x
    return x


def _by_autograd(net, x, t, x0, t0, u0):
    """The PINN's loss in PyTorch's own idiom, which is faster than torch.func when eager."""
    x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
    u = net(torch.cat([x, t], 1))
    u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
    residual = u_t + u * u_x - VISCOSITY * u_xx
    return torch.mean(residual**2) + torch.mean((net(torch.cat([x0, t0], 1)) - u0) ** 2)


def _setup(problem):
    params = [torch.tensor(a.T.copy()) for a in problem.params]
    return (
        params,
        [torch.tensor(a) for a in problem.batch],
        torch.optim.Adam(params, RATE, fused=True),
    )


def eager(problem, mode):
    params, batch, optimizer = _setup(problem)
    net = partial(_network, problem, [p.requires_grad_() for p in params])
    objective = _by_autograd if mode == "grad" else partial(loss, torch, torch.func, mode)

    def run():
        optimizer.zero_grad()
        value = objective(net, *batch)
        value.backward(inputs=params)
        optimizer.step()
        return value.detach()

    return Job(run)


def compiled(problem, mode):
    """Both passes are traced into one graph, since torch.compile has no double backward."""
    from torch.fx.experimental.proxy_tensor import make_fx

    params, batch, optimizer = _setup(problem)

    def objective(params, *batch):
        return loss(torch, torch.func, mode, partial(_network, problem, params), *batch)

    step = torch.compile(make_fx(torch.func.grad_and_value(objective))(params, *batch))

    def run():
        grads, value = step(params, *batch)
        for parameter, gradient in zip(params, grads, strict=True):
            parameter.grad = gradient
        optimizer.step()
        return value

    return Job(run)


def _conv(x, weight, bias, **settings):
    """The moved axes are views, so PyTorch sees its channels-last format."""
    conv = F.conv1d if x.ndim == 3 else F.conv2d
    return conv(x.movedim(-1, 1), weight.movedim(-1, 1), bias, **settings).movedim(1, -1)


def _attention(*qkv):
    return F.scaled_dot_product_attention(*[x.transpose(1, 2) for x in qkv]).transpose(1, 2)


BLOCKS = SimpleNamespace(
    dense=F.linear,
    conv=_conv,
    max_pool=lambda x: F.max_pool2d(x.movedim(-1, 1), 2).movedim(1, -1),
    relu=F.relu,
    gelu=F.gelu,
    attention=_attention,
    layer_norm=lambda x, scale, bias: F.layer_norm(x, scale.shape, scale, bias),
)


def classifier(problem, compile):
    params = [torch.tensor(a, requires_grad=True) for a in problem.params]
    optimizer = torch.optim.Adam(params, RATE, fused=True)
    x, y = map(torch.tensor, problem.batch)

    @torch.compile(disable=not compile)
    def objective():
        return F.cross_entropy(problem.forward(BLOCKS, params, x), y)

    def run():
        optimizer.zero_grad()
        value = objective()
        value.backward()
        optimizer.step()
        return value.detach()

    return Job(run)
