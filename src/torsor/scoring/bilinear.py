"""Models whose score is a dot product."""

import jax.numpy as jnp
import numpy as np

from torsor.config.settings import Settings
from torsor.geometry import hypercomplex
from torsor.geometry.ball import Vector
from torsor.scoring.comparators import Euclidean
from torsor.scoring.pairing import AllPairsPairing
from torsor.scoring.scorer import Parameter, Relation, Scorer, constant, normal


class _Product(Scorer, abstract=True):
    """Multiplies the head by the relation, in the algebra that has `block` parts."""

    def query(self, head: Vector, relation: Relation) -> Vector:
        return hypercomplex.multiply(head, relation["vector"], self.block)

    def reverse(self, relation: Relation) -> Relation:
        return {"vector": hypercomplex.conjugate(relation["vector"], self.block)}


class DistMult(_Product):
    """score = Σ h·r·t (Yang et al., 2015)."""

    linear_in = "vector"


class ComplEx(_Product):
    """score = Re Σ h·r·t̄ (Trouillon et al., 2016)."""

    block = 2
    linear_in = "vector"


class ComplExN3(ComplEx, name="ComplEx-N3"):
    """ComplEx under the name that result tables give it when it is trained with N3 (Lacroix et al., 2018)."""


class _Unit(Scorer, abstract=True):
    """Scales each of the relation's numbers to modulus 1."""

    def prepare(self, relation: Relation) -> Relation:
        return relation | {"vector": hypercomplex.unit(relation["vector"], self.block)}


class QuatE(_Unit, _Product):
    """Rotates each quaternion of the head by a unit quaternion (Zhang et al., 2019).

    score = <h ⊗ r/|r|, t>
    """

    block = 4
    linear_in = "vector"


class OctonionE(_Unit, _Product):
    """QuatE with octonions (Zhang et al., 2019)."""

    block = 8
    linear_in = "vector"


class QuatEL2(_Unit, _Product, name="QuatE-L2"):
    """QuatE's rotation scored by distance: the quaternion paper's RotatE variant.

    score = margin − |h ⊗ r/|r| − t|
    """

    block = 4
    comparator = Euclidean(squared=False)


class HypercomplexE(_Unit):
    """QuatE with a learned multiplication table of any size. With four parts it is initialised as QuatE."""

    linear_in = "vector"

    def __init__(self, settings: Settings) -> None:
        self.block = settings.parts
        super().__init__(settings)

    def parameters(self) -> dict[str, Parameter]:
        table: np.ndarray = hypercomplex.build_multiplication_table(self.block)
        return super().parameters() | {"table": Parameter(table.shape, constant(table), shared=True, rate=0.1)}

    def query(self, head: Vector, relation: Relation) -> Vector:
        return hypercomplex.multiply_by_table(head, relation["vector"], relation["table"])


class RESCAL(Scorer):
    """score = hᵀ M t, with a full matrix M for each relation (Nickel et al., 2011)."""

    max_default_dim = 64

    def parameters(self) -> dict[str, Parameter]:
        return {"matrix": Parameter((self.dim, self.dim), normal(self.dim**-0.5), rate=0.3)}

    def query(self, head: Vector, relation: Relation) -> Vector:
        return jnp.einsum("...i,...ij->...j", head, relation["matrix"], precision="highest")

    def reverse(self, relation: Relation) -> Relation:
        return {"matrix": relation["matrix"].swapaxes(-1, -2)}

    def get_regularised_factors(self, relation: Relation, query: Vector) -> list[Vector]:
        # As in DURA (Zhang et al., 2020), hᵀM limits the matrix in the directions that its entities use.
        return [query]


class TuckER(Scorer):
    """A Tucker decomposition, whose core tensor W all relations share (Balažević et al., 2019).

    score = Σ W[k, j, i] · t[k] · r[j] · h[i]
    """

    max_default_dim = 128
    max_relation_dim = 32  # a query costs dim² multiplications for each relation coordinate

    def parameters(self) -> dict[str, Parameter]:
        relation_dim = min(self.dim, self.max_relation_dim)
        return {
            "vector": Parameter(relation_dim, normal(relation_dim**-0.5)),
            "core": Parameter((self.dim, relation_dim, self.dim), normal(self.dim**-0.5), shared=True, rate=0.3),
        }

    def query(self, head: Vector, relation: Relation) -> Vector:
        core = relation["core"].reshape(self.dim, -1)
        outer_products = relation["vector"][..., :, None] * head[..., None, :]
        return AllPairsPairing().dot(outer_products.reshape(-1, core.shape[1]), core).reshape(head.shape)
