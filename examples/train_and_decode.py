"""Trains a small transformer on packed batches, and then decodes from a paged cache. It needs torch.

The same model is also trained and run on torch's own attention, and the two must agree. With no GPU, our attention
runs in the simulator.
"""

import copy
from itertools import accumulate, pairwise

import torch
from torch import nn
from torch.nn import functional

import gluonlite as gluon
from gluonlite.kernels import attention_paged, attention_varlen

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY, WIDTH, HEADS, KEY_HEADS, LAYERS, LONGEST = 16, 64, 2, 1, 2, 64
DIM, PAGE = WIDTH // HEADS, 8


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, (HEADS + 2 * KEY_HEADS) * DIM))
        self.after_attention = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x, attend):
        q, k, v = self.before_attention(x).view(len(x), -1, DIM).split([HEADS, KEY_HEADS, KEY_HEADS], 1)
        x = x + self.after_attention(attend(self, q, k, v).flatten(1))
        return x + self.mlp(x)


class Transformer(nn.Module):
    """It sees one flat run of tokens. Only `attend(layer, q, k, v)` knows which of them belong together."""

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LONGEST, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, tokens, positions, attend):
        with torch.autocast(DEVICE, torch.bfloat16):
            x = self.words(tokens) + self.positions(positions)
            for layer in self.layers:
                x = layer(x, attend)
            return self.head(x).float()


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def pack(sequences):
    """Gives the tokens of all the sequences in one run, and the position of each in its own sequence."""
    return torch.cat(sequences), torch.cat([torch.arange(len(tokens), device=DEVICE) for tokens in sequences])


def our_attention(lengths):
    starts, longest = integers([0, *accumulate(lengths)]), max(lengths)
    return lambda layer, q, k, v: attention_varlen(q, k, v, starts, starts, longest, longest, causal=True)


def torchs_attention(lengths):
    def attend(layer, *operands):
        parts = [[x[a:b].transpose(0, 1) for x in operands] for a, b in pairwise([0, *accumulate(lengths)])]
        outs = [functional.scaled_dot_product_attention(*part, is_causal=True, enable_gqa=True) for part in parts]
        return torch.cat(outs, 1).transpose(0, 1)

    return attend


def train(model, batches, attention):
    """Teaches the model to predict each next token, and returns the loss of each step."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.3), []
    for sequences in batches:
        inputs = [tokens[:-1] for tokens in sequences]
        logits = model(*pack(inputs), attention(list(map(len, inputs))))
        loss = functional.cross_entropy(logits, torch.cat([tokens[1:] for tokens in sequences]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


class PagedCache:
    """Each sequence is given its pages in a random order. Slots that are not yet written hold NaN."""

    def __init__(self, model, batch):
        self.table = torch.randperm(batch * LONGEST // PAGE, device=DEVICE).int().view(batch, -1)
        blank = torch.full((2, self.table.numel(), PAGE, KEY_HEADS, DIM), torch.nan, device=DEVICE).bfloat16()
        self.pages = {layer: blank.clone() for layer in model.layers}

    def writing(self, owners, positions, attend):
        """Makes `attend` first store each token's key and value, in the pages of the sequence that owns the token."""

        def write_and_attend(layer, q, k, v):
            self.pages[layer][:, self.table[owners, positions // PAGE], positions % PAGE] = torch.stack([k, v])
            return attend(layer, q, k, v)

        return write_and_attend

    def attention(self, lengths):
        return lambda layer, q, k, v: attention_paged(q[:, :, None], *self.pages[layer], self.table, lengths)[:, :, 0]


@torch.no_grad()
def decode(model, prompts, steps):
    """Gives the likeliest next tokens as [batch, steps + 1], and the logits that chose them."""
    cache, lengths = PagedCache(model, len(prompts)), integers(list(map(len, prompts)))
    owners, (tokens, positions) = torch.arange(len(prompts), device=DEVICE), pack(prompts)
    prefill = cache.writing(owners.repeat_interleave(lengths), positions, our_attention(lengths.tolist()))
    logits = [model(tokens, positions, prefill)[lengths.cumsum(0) - 1]]
    for _ in range(steps):
        logits.append(
            model(logits[-1].argmax(1), lengths, cache.writing(owners, lengths, cache.attention(lengths + 1)))
        )
        lengths = lengths + 1
    return torch.stack(logits, 1).argmax(2), torch.stack(logits, 1)


def counting(length):
    """Makes a sequence that counts up from a random token."""
    return (torch.randint(VOCABULARY, ()) + torch.arange(length)).to(DEVICE) % VOCABULARY


if __name__ == "__main__":
    torch.manual_seed(0)
    ours = Transformer().to(DEVICE)
    theirs = copy.deepcopy(ours)
    batches = [[counting(length) for length in lengths] for lengths in [(50, 7, 23), (3, 41, 36), (60, 18, 2)]]
    losses = train(ours, batches, our_attention)
    torch.testing.assert_close(losses, train(theirs, batches, torchs_attention), rtol=5e-3, atol=0)
    for layer, twin in zip(ours.layers, theirs.layers):
        gradient, expected = (each.before_attention[1].weight.grad for each in (layer, twin))
        assert (gradient - expected).norm() < 0.03 * expected.norm()
    print("Losses:", *(f"{loss:.3f}" for loss in losses))

    prompts, steps = [counting(length) for length in (34, 6, 15)], 3
    tokens, logits = decode(ours, prompts, steps)
    for prompt, new_tokens, own_logits in zip(prompts, tokens, logits):
        whole = torch.cat([prompt, new_tokens[:-1]])
        expected = theirs(*pack([whole]), torchs_attention([len(whole)]))[-steps - 1 :]
        torch.testing.assert_close(own_logits, expected, rtol=0, atol=0.05)
        print(f"... {prompt[-3:].tolist()} goes on with {new_tokens.tolist()}")
    print(f"Training and decoding match torch, on: {gluon.device_info().name}")
