from functools import partial

import torch

from benchmarks.harness import Job
from benchmarks.training.problems import RATE, VISCOSITY, loss


def _network(problem, params, x):
    for i in range(0, len(params), 2):
        x = torch.nn.functional.linear(x, params[i], params[i + 1])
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
    params = [torch.tensor(a.T.copy()) for layer in problem.layers for a in layer]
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
