"""Each model's score in float64, from its paper's formula. Nothing here is shared with the package."""

import numpy as np


def to_complex(x):
    real, imaginary = np.split(x, 2)
    return real + 1j * imaginary


def multiply_quaternions(x, y):
    (a, b, c, d), (p, q, u, v) = x, y
    return np.array(
        [
            a * p - b * q - c * u - d * v,
            a * q + b * p + c * v - d * u,
            a * u - b * v + c * p + d * q,
            a * v + b * u - c * q + d * p,
        ]
    )


def multiply_octonions(x, y):
    (a, b), (c, d), conjugation = np.split(x, 2), np.split(y, 2), np.array([[1], [-1], [-1], [-1]])
    return np.vstack(
        [
            multiply_quaternions(a, c) - multiply_quaternions(conjugation * d, b),
            multiply_quaternions(d, a) + multiply_quaternions(b, conjugation * c),
        ]
    )


def multiply_by_unit(h, r, parts, product):
    r = r.reshape(parts, -1)
    return product(h.reshape(parts, -1), r / np.linalg.norm(r, axis=0)).ravel()


def apply_givens(x, pairs, reflection=False):
    half, matrix = len(x) // 2, np.zeros((len(x), len(x)))
    for i, angle in enumerate(np.angle(to_complex(pairs))):
        cos, sin = np.cos(angle), np.sin(angle)
        matrix[np.ix_([i, i + half], [i, i + half])] = (
            [[cos, sin], [sin, -cos]] if reflection else [[cos, -sin], [sin, cos]]
        )
    return matrix @ x


def apply_attention(h, r):
    options = np.array([apply_givens(h, r["reflection"], True), apply_givens(h, r["rotation"])])
    weights = np.exp(options @ r["attention"] / np.sqrt(len(h)))
    return weights @ options / weights.sum()


def exp0(v, c):
    length = np.sqrt(c) * np.linalg.norm(v)
    return np.tanh(length) * v / length


def mobius_add(x, y, c):
    return ((1 + 2 * c * x @ y + c * y @ y) * x + (1 - c * x @ x) * y) / (1 + 2 * c * x @ y + c**2 * (x @ x) * (y @ y))


def compute_ball_distance(x, y, c):
    return 2 / np.sqrt(c) * np.arctanh(np.sqrt(c) * np.linalg.norm(mobius_add(-x, y, c)))


def create_euclidean_oracle(operator):
    return lambda h, r, t: -np.sum((operator(h, r) + r["translation"] - t) ** 2)


def create_hyperbolic_oracle(transform):
    def score(h, r, t):
        c = r["c"]
        return -(
            compute_ball_distance(mobius_add(transform(h, r, c), exp0(r["translation"], c), c), exp0(t, c), c) ** 2
        )

    return score


def score_murp(h, r, t):
    c = r["c"]
    return -(
        compute_ball_distance(exp0(r["scale"] * h, c), mobius_add(exp0(t, c), exp0(r["translation"], c), c), c) ** 2
    )


def score_conve(h, r, t):
    def standardise(x):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5)

    image = np.concatenate([standardise(h), r["vector"]]).reshape(-1, 8)
    maps = [
        image[i : i + 3, j : j + 3].ravel() @ r["filters"] + r["filter_bias"] for i, j in np.ndindex(len(image) - 2, 6)
    ]
    return np.maximum(standardise(np.maximum(maps, 0).ravel() @ r["dense"]) * r["gain"] + r["offset"], 0) @ t


def score_complex(h, r, t):
    return np.sum(to_complex(h) * to_complex(r["vector"]) * to_complex(t).conj()).real


def score_learned_product(h, r, t):
    return (
        multiply_by_unit(h, r["vector"], len(r["table"]), lambda x, y: np.einsum("in,jn,ijk->kn", x, y, r["table"])) @ t
    )


def score_transh(h, r, t):
    projection = np.eye(len(h)) - np.outer(r["normal"], r["normal"]) / (r["normal"] @ r["normal"])
    return -np.sum((projection @ h + r["vector"] - projection @ t) ** 2)


ORACLES = {
    "RESCAL": lambda h, r, t: h @ r["matrix"] @ t,
    "TuckER": lambda h, r, t: np.einsum("kji,i,j,k", r["core"], h, r["vector"], t),
    "TransH": score_transh,
    "DistMult": lambda h, r, t: np.sum(h * r["vector"] * t),
    "ComplEx": score_complex,
    "ComplEx-N3": score_complex,
    "QuatE": lambda h, r, t: multiply_by_unit(h, r["vector"], 4, multiply_quaternions) @ t,
    "OctonionE": lambda h, r, t: multiply_by_unit(h, r["vector"], 8, multiply_octonions) @ t,
    "QuatE-L2": lambda h, r, t: -np.linalg.norm(multiply_by_unit(h, r["vector"], 4, multiply_quaternions) - t),
    "HypercomplexE": score_learned_product,
    "ConvE": score_conve,
    "TransE": lambda h, r, t: -np.abs(h + r["vector"] - t).sum(),
    "TransE-L2": lambda h, r, t: -np.linalg.norm(h + r["vector"] - t),
    "RotatE": lambda h, r, t: -np.abs(to_complex(h) * np.exp(1j * r["phase"]) - to_complex(t)).sum(),
    "PairRE": lambda h, r, t: (
        -np.abs(h / np.linalg.norm(h) * r["head_scale"] - t / np.linalg.norm(t) * r["tail_scale"]).sum()
    ),
    "MuRE": create_euclidean_oracle(lambda h, r: r["scale"] * h),
    "ScaleE": lambda h, r, t: -np.linalg.norm(r["scale"] * h + r["translation"] - t),
    "RotationE": create_euclidean_oracle(lambda h, r: apply_givens(h, r["rotation"])),
    "MetricE": lambda h, r, t: (
        -np.exp(r["metric"]) @ (apply_givens(r["scale"] * h, r["rotation"]) + r["translation"] - t) ** 2
    ),
    "RefE": create_euclidean_oracle(lambda h, r: apply_givens(h, r["reflection"], True)),
    "AttE": create_euclidean_oracle(apply_attention),
    "RotationH": create_hyperbolic_oracle(lambda h, r, c: apply_givens(exp0(h, c), r["rotation"])),
    "RotH": create_hyperbolic_oracle(
        lambda h, r, c: apply_givens(mobius_add(exp0(h, c), exp0(r["first_translation"], c), c), r["rotation"])
    ),
    "RefH": create_hyperbolic_oracle(lambda h, r, c: exp0(apply_givens(h, r["reflection"], True), c)),
    "AttH": create_hyperbolic_oracle(lambda h, r, c: exp0(apply_attention(h, r), c)),
    "QuatH": create_hyperbolic_oracle(
        lambda h, r, c: exp0(multiply_by_unit(r["scale"] * h, r["rotation"], 4, multiply_quaternions), c)
    ),
    "MuRP": score_murp,
}


def compute_oracle_score(settings, head_row, relation, tail_row):
    """Return the score of two entity rows, given one relation's parameters by name."""
    head_row, tail_row = np.asarray(head_row, float), np.asarray(tail_row, float)
    relation = {name: np.asarray(value, float) for name, value in relation.items()}
    relation["c"] = np.logaddexp(0, relation["curvature"][0]) if "curvature" in relation else settings.initial_curvature
    dim, start = settings.dim, settings.dim * settings.separate
    biases = head_row[start + dim] + tail_row[-1] if settings.biases else 0
    return ORACLES[settings.model](head_row[:dim], relation, tail_row[start : start + dim]) + biases + settings.margin
