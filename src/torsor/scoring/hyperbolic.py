"""Models in the Poincaré ball. Every parameter is in the tangent space at the origin."""

import math

import jax
import jax.numpy as jnp

from torsor.geometry import ball, hypercomplex
from torsor.geometry.ball import Point, Scalar, Vector
from torsor.scoring.comparators import BallQuery, Hyperbolic
from torsor.scoring.euclidean import Attention, Operator, Reflection, Rotation, Scaling
from torsor.scoring.scorer import Parameter, Relation, constant, normal


class InBall(Operator, abstract=True):
    """query = exp₀(operator(h)) ⊕ exp₀(r), with a curvature that is fixed, learned, or learned for each relation."""

    comparator = Hyperbolic()

    def parameters(self) -> dict[str, Parameter]:
        settings = self.settings
        if settings.curvature == "fixed":
            return super().parameters()
        start = settings.initial_curvature + math.log(-math.expm1(-settings.initial_curvature))  # inverse softplus
        curvature = Parameter(1, constant(start), shared=settings.curvature == "global", rate=settings.curvature_rate)
        return super().parameters() | {"curvature": curvature}

    def curvature(self, relation: Relation) -> Scalar:
        if self.settings.curvature == "fixed":
            return jnp.full(1, self.settings.initial_curvature)
        return jax.nn.softplus(relation["curvature"]) + 1e-8

    def prepare(self, relation: Relation) -> Relation:
        c = self.curvature(relation)
        return super().prepare(relation) | {"curvature": c, "translation": ball.exp0(relation["translation"], c)}

    def transform_head(self, head: Vector, relation: Relation) -> Point:
        return ball.exp0(self.apply_operator(head, relation), relation["curvature"])

    def query(self, head: Vector, relation: Relation) -> BallQuery:  # type: ignore[override]
        c = relation["curvature"]
        return BallQuery(ball.mobius_add(self.transform_head(head, relation), relation["translation"], c), c)


class RotationH(InBall, Rotation):
    """Equation 3 of Chami et al. (2019). Rotations commute with exp₀.

    score = −d(Rot exp₀h ⊕ exp₀r, exp₀t)² + b_h + b_t
    """

    def prepare(self, relation: Relation) -> Relation:
        prepared = super().prepare(relation)
        if self.settings.reciprocals:
            return prepared
        origin = ball.exp0(jnp.zeros_like(relation["translation"]), prepared["curvature"])
        return prepared | {"key_translation": origin}

    def query(self, head: Vector, relation: Relation) -> BallQuery:  # type: ignore[override]
        return super().query(head, relation)._replace(key_translation=relation.get("key_translation"))

    def reverse(self, relation: Relation) -> Relation:
        """Rotations are isometries, so d(Rot x ⊕ r, y) = d(Rot⁻¹ y, x ⊕ Rot⁻¹ r): a head query translates its keys."""
        inverse, translation = hypercomplex.conjugate(relation["rotation"], 2), relation["translation"]
        rotated = translation._replace(coordinates=hypercomplex.rotate(translation.coordinates, inverse))
        return relation | {"rotation": inverse, "translation": relation["key_translation"], "key_translation": rotated}


class RotH(InBall, Rotation):
    """The same authors' later code, which also translates before it rotates (Chami et al., 2020).

    score = −d(Rot(exp₀h ⊕ exp₀r₁) ⊕ exp₀r₂, exp₀t)² + b_h + b_t
    """

    def parameters(self) -> dict[str, Parameter]:
        # At the full rate the two translations interfere, and the model converges more slowly than RotationH.
        first = Parameter(self.dim, normal(1e-3), rate=0.1)
        return super().parameters() | {"first_translation": first}

    def prepare(self, relation: Relation) -> Relation:
        prepared = super().prepare(relation)
        return prepared | {"first_translation": ball.exp0(relation["first_translation"], prepared["curvature"])}

    def transform_head(self, head: Vector, relation: Relation) -> Point:
        c = relation["curvature"]
        translated = ball.mobius_add(ball.exp0(head, c), relation["first_translation"], c)
        return translated._replace(coordinates=self.apply_operator(translated.coordinates, relation))


class RefH(InBall, Reflection):
    """score = −d(exp₀(Ref h) ⊕ exp₀r, exp₀t)² + b_h + b_t (Chami et al., 2020)."""


class AttH(InBall, Attention):
    """score = −d(exp₀(Att h) ⊕ exp₀r, exp₀t)² + b_h + b_t (Chami et al., 2020)."""


class MuRP(InBall, Scaling):
    """score = −d(exp₀(w∘h), exp₀t ⊕ exp₀r)² + b_h + b_t (Balažević et al., 2019). The tail is what is translated."""

    def query(self, head: Vector, relation: Relation) -> BallQuery:  # type: ignore[override]
        return BallQuery(self.transform_head(head, relation), relation["curvature"], relation["translation"])


class QuatH(InBall, Rotation):
    """Combines QuatE and RotationH: a scale and a quaternion rotation, then a Möbius translation.

    score = −d(exp₀((w∘h) ⊗ q/|q|) ⊕ exp₀r, exp₀t)² + b_h + b_t
    """

    block = 4

    def parameters(self) -> dict[str, Parameter]:
        return super().parameters() | {"scale": Parameter(self.dim, constant(1))}

    def apply_operator(self, head: Vector, relation: Relation) -> Vector:
        return hypercomplex.multiply(head * relation["scale"], relation["rotation"], 4)
