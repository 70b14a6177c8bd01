"""Models that transform the head in Euclidean space and measure its distance to the tail."""

import jax
import jax.numpy as jnp

from torsor.geometry.ball import Vector, inner
from torsor.geometry.euclidean import normalise_vectors, project_to_hyperplane
from torsor.geometry.hypercomplex import conjugate, reflect, rotate, unit
from torsor.scoring.comparator import Comparator
from torsor.scoring.comparators import Euclidean, Manhattan, ProjectedEuclidean, SumOfModuli
from torsor.scoring.scorer import Parameter, Relation, Scorer, constant, normal, uniform


class TransE(Scorer):
    """score = margin − |h + r − t|₁ (Bordes et al., 2013)."""

    comparator: Comparator = Manhattan()

    def query(self, head: Vector, relation: Relation) -> Vector:
        return head + relation["vector"]

    def reverse(self, relation: Relation) -> Relation:
        return {"vector": -relation["vector"]}


class TransEL2(TransE, name="TransE-L2"):
    """score = margin − |h + r − t|₂."""

    comparator = Euclidean(squared=False)


class TransH(Scorer):
    """Translates on a hyperplane with a unit normal w for each relation (Wang et al., 2014).

    score = −|(h − <w, h>w) + r − (t − <w, t>w)|²
    """

    comparator = ProjectedEuclidean()

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {"normal": Parameter(self.dim, normal(1))}

    def prepare(self, relation: Relation) -> Relation:
        return relation | {"normal": normalise_vectors(relation["normal"])}

    def query(self, head: Vector, relation: Relation) -> tuple[Vector, Vector]:
        return project_to_hyperplane(head, relation["normal"]) + relation["vector"], relation["normal"]

    def reverse(self, relation: Relation) -> Relation:
        return relation | {"vector": -relation["vector"]}


class RotatE(Scorer):
    """score = margin − Σ |h·e^(iθ) − t|, a sum of complex moduli (Sun et al., 2019)."""

    block = 2
    comparator = SumOfModuli()

    def parameters(self) -> dict[str, Parameter]:
        return {"phase": Parameter(self.dim // 2, uniform(jnp.pi), rate=4.0)}

    def prepare(self, relation: Relation) -> Relation:
        return {"rotation": jnp.concatenate([jnp.cos(relation["phase"]), jnp.sin(relation["phase"])], -1)}

    def query(self, head: Vector, relation: Relation) -> Vector:
        return rotate(head, relation["rotation"])

    def reverse(self, relation: Relation) -> Relation:
        return {"rotation": conjugate(relation["rotation"], 2)}


class PairRE(Scorer):
    """score = margin − |ĥ∘r_head − t̂∘r_tail|₁, for entities of unit length (Chao et al., 2021)."""

    comparator = Manhattan()

    def parameters(self) -> dict[str, Parameter]:
        scale = Parameter(self.dim, uniform(self.dim**-0.5))
        return {"head_scale": scale, "tail_scale": scale}

    def query(self, head: Vector, relation: Relation) -> tuple[Vector, Vector]:
        return self.key(head) * relation["head_scale"], relation["tail_scale"]

    def key(self, tail: Vector) -> Vector:
        return normalise_vectors(tail)

    def reverse(self, relation: Relation) -> Relation:
        return {"head_scale": relation["tail_scale"], "tail_scale": relation["head_scale"]}


class Operator(Scorer, abstract=True):
    """A linear operator for each relation, then a translation. The hyperbolic models use the same operators."""

    comparator: Comparator = Euclidean()

    def parameters(self) -> dict[str, Parameter]:
        return {"translation": Parameter(self.dim, normal(self.settings.init_scale))}

    def apply_operator(self, head: Vector, relation: Relation) -> Vector:
        raise NotImplementedError

    def query(self, head: Vector, relation: Relation) -> Vector:
        return self.apply_operator(head, relation) + relation["translation"]


class Scaling(Operator, abstract=True):
    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {"scale": Parameter(self.dim, uniform(1))}

    def apply_operator(self, head: Vector, relation: Relation) -> Vector:
        return head * relation["scale"]


class Rotation(Operator, abstract=True):
    """Each angle is stored as a free pair of numbers and normalised to its cosine and sine."""

    block = 2

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {"rotation": Parameter(self.dim, uniform(1))}

    def prepare(self, relation: Relation) -> Relation:
        return super().prepare(relation) | {"rotation": unit(relation["rotation"], self.block)}

    def apply_operator(self, head: Vector, relation: Relation) -> Vector:
        return rotate(head, relation["rotation"])


class Reflection(Operator, abstract=True):
    block = 2

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {"reflection": Parameter(self.dim, uniform(1))}

    def prepare(self, relation: Relation) -> Relation:
        return super().prepare(relation) | {"reflection": unit(relation["reflection"], 2)}

    def apply_operator(self, head: Vector, relation: Relation) -> Vector:
        return reflect(head, relation["reflection"])


class Attention(Rotation, Reflection, abstract=True):
    """A mixture of a rotation and a reflection, weighted by a softmax over their products with a learned vector."""

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {"attention": Parameter(self.dim, constant(0))}

    def apply_operator(self, head: Vector, relation: Relation) -> Vector:
        rotated, reflected = (
            Rotation.apply_operator(self, head, relation),
            Reflection.apply_operator(self, head, relation),
        )
        weight = jax.nn.sigmoid(inner(relation["attention"], rotated - reflected) * self.dim**-0.5)
        return reflected + weight * (rotated - reflected)


class MuRE(Scaling):
    """score = −|w∘h + r − t|² + b_h + b_t (Balažević et al., 2019, whose r has the other sign)."""


class ScaleE(Scaling):
    """Specific to Torsor, for short runs: MuRE without the square, initialised as TransE-L2.

    score = margin − |w∘h + r − t|₂
    """

    comparator = Euclidean(squared=False)

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {"scale": Parameter(self.dim, constant(1), rate=0.3)}


class RotationE(Rotation):
    """score = −|Rot h + r − t|² + b_h + b_t (Chami et al., 2019)."""

    def reverse(self, relation: Relation) -> Relation:
        inverse = conjugate(relation["rotation"], 2)
        return {"rotation": inverse, "translation": -rotate(relation["translation"], inverse)}


class MetricE(Rotation):
    """Specific to Torsor: each relation weights the coordinates, so that a low `dim` can represent many relations.

    score = −Σ e^m (Rot(w∘h) + r − t)² + b_h + b_t
    """

    def parameters(self) -> dict[str, Parameter]:
        scale, metric = (Parameter(self.dim, constant(start), rate=0.2) for start in (1, 0))
        return super().parameters() | {"scale": scale, "metric": metric}

    def prepare(self, relation: Relation) -> Relation:
        return super().prepare(relation) | {"metric": jnp.exp(relation["metric"] / 2)}

    def apply_operator(self, head: Vector, relation: Relation) -> Vector:
        return super().apply_operator(head * relation["scale"], relation)

    def query(self, head: Vector, relation: Relation) -> tuple[Vector, Vector]:  # type: ignore[override]
        return super().query(head, relation) * relation["metric"], relation["metric"]


class RefE(Reflection):
    """score = −|Ref h + r − t|² + b_h + b_t (Chami et al., 2020)."""

    def reverse(self, relation: Relation) -> Relation:
        return relation | {"translation": -self.apply_operator(relation["translation"], relation)}


class AttE(Attention):
    """score = −|Att h + r − t|² + b_h + b_t (Chami et al., 2020)."""
