"""SD-JWTs from the OpenWallet Foundation's library."""

from jwcrypto.jwk import JWK
from sd_jwt.holder import SDJWTHolder
from sd_jwt.issuer import SDJWTIssuer


def key_of(agent):
    return JWK(**agent.key.as_dict(private=True, kid=agent.kid))


def new_key():
    return JWK.generate(kty="EC", crv="P-256")


def issue(claims, key, holder=None, typ="dc+sd-jwt"):
    header = {"typ": typ} | ({"kid": key["kid"]} if "kid" in key else {})
    return SDJWTIssuer(claims, key, holder, extra_header_parameters=header).sd_jwt_issuance


def present(token, shown, key=None, aud=None):
    holder = SDJWTHolder(token)
    holder.create_presentation(shown, aud and "nonce", aud, key)
    return holder.sd_jwt_presentation
