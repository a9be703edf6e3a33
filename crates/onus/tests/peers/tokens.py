"""Writes jwks.json, and a token signed by another library with each algorithm that onus accepts."""

import json
import time
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

shared = rsa.generate_private_key(65537, 2048)
keys = {f"{kind}{bits}": shared for kind in ("RS", "PS") for bits in (256, 384, 512)}
curves = {"ES256": ec.SECP256R1(), "ES384": ec.SECP384R1(), "ES512": ec.SECP521R1()}
keys |= {name: ec.generate_private_key(curve) for name, curve in curves.items()}
keys["EdDSA"] = ed25519.Ed25519PrivateKey.generate()
public = []
for name, key in keys.items():
    public.append(jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True) | {"kid": name, "alg": name})
    claims = {"iss": "https://login.example", "aud": "onus", "exp": time.time() + 600, "sub": name}
    Path(name).write_text(jwt.encode(claims, key, name, {"kid": name}))
Path("jwks.json").write_text(json.dumps({"keys": public}))
