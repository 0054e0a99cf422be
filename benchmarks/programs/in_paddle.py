"""SimNet in Paddle's eager mode."""

import paddle
from paddle.nn import functional


def simnet(params, *, margin, lr, eps):
    """Gives a function that trains on a batch and returns its loss."""
    table, weight, bias = params["table"], params["weight"], params["bias"]
    optimizer = paddle.optimizer.Adam(lr, epsilon=eps, parameters=[table, weight, bias], lazy_mode=True)
    # Paddle's sparse Adam corrects the bias of step n as if it were n + 1, so the table starts a step earlier.
    optimizer.helper = paddle.base.layer_helper.LayerHelper("Adam")
    optimizer._create_accumulators(paddle.static.default_main_program().global_block(), [table])
    for name in ("beta1_pow_acc", "beta2_pow_acc"):
        optimizer._get_accumulator(name, table).fill_(1)

    def encode(ids):
        words = functional.embedding(ids, table, padding_idx=0, sparse=True)
        return functional.linear(functional.softsign(words.sum(1)), weight, bias)

    def train(query, positive, negative):
        encoded = encode(query)
        right, wrong = (functional.cosine_similarity(encoded, encode(ids)) for ids in (positive, negative))
        loss = functional.relu(wrong - right + margin).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return loss.detach()

    return train
