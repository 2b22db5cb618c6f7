"""The code of Gymnasium 1.3.0 and 1.4.0 that the ports and tables stand in for.

When a release changes a function, read the change, port it if it matters, and add the function's
`code_digests.digest_of` beside the old one. Until then its envs are stepped.
"""

# One only warns, and the other makes a generator whose draws no port repeats.
WITHOUT_EFFECT = {"gymnasium.utils.passive_env_checker", "gymnasium.utils.seeding"}

DIGESTS = {
    "gymnasium.core": {
        "Env.np_random": "4f7b4b12262b",
        "Env.reset": "ccfc18127fd7",
        "Env.step": "78f135162079",
        "Wrapper._np_random": "a7c0999c525c",
        "Wrapper.np_random": "cd50571d635e",
        "Wrapper.reset": "cad72595f32b",
        "Wrapper.step": "48fd3c2ee7a2",
    },
    "gymnasium.envs.classic_control.acrobot": {
        "AcrobotEnv._dsdt": "b60d15f6881a",
        "AcrobotEnv._get_ob": "89f2630ceca8",
        "AcrobotEnv._terminal": "4779fb5ce035",
        "AcrobotEnv.reset": "6ba490606289",
        "AcrobotEnv.step": "27b2ef0c6729",
        "bound": "e0e1218bfd21",
        "rk4": "c32484d02e71",
        "wrap": "66318a9050a2",
    },
    "gymnasium.envs.classic_control.cartpole": {
        "CartPoleEnv.reset": "a7ef08996f56",
        "CartPoleEnv.step": "75ec3707af20",
    },
    "gymnasium.envs.classic_control.mountain_car": {
        "MountainCarEnv.reset": "39aca556b3ac",
        "MountainCarEnv.step": "19eb95edbabe",
    },
    "gymnasium.envs.classic_control.utils": {
        "maybe_parse_reset_bounds": "907bb9171804",
        "verify_number_and_cast": "4ba91408a853",
    },
    "gymnasium.envs.toy_text.blackjack": {
        "BlackjackEnv._get_obs": "67dc853ad413",
        "BlackjackEnv.reset": "bbe1379e60b5",
        "BlackjackEnv.step": "c85d9d03b682",
        "_hand_sum_and_usable_ace": "f5a62ac44941",
        "cmp": "2dfd6729ab1f",
        "draw_card": "a95df69aff7c",
        "draw_hand": "2c03276e799a",
        "is_bust": "bfe8ec6fa468",
        "is_natural": "a36b47c526d6",
        "score": "e29fcbe3c471",
        "sum_hand": "d71992e85e4b",
        "usable_ace": "6313d3092628",
    },
    "gymnasium.envs.toy_text.cliffwalking": {
        "CliffWalkingEnv.reset": "c8d3029de529",
        "CliffWalkingEnv.step": "8be598a846e1",
    },
    "gymnasium.envs.toy_text.frozen_lake": {
        "FrozenLakeEnv.reset": "c8d3029de529",
        "FrozenLakeEnv.step": "8be598a846e1",
    },
    "gymnasium.envs.toy_text.taxi": {
        "TaxiEnv.action_mask": "3beb52e499e7",
        "TaxiEnv.decode": "159d4d5959d3",
        "TaxiEnv.encode": "f71df0cb2c6e",
        "TaxiEnv.reset": "9c7172541e6d",
        "TaxiEnv.step": "8f07eaf3c78d",
    },
    "gymnasium.envs.toy_text.utils": {
        "categorical_sample": "e8d23655c719",
    },
    "gymnasium.wrappers.common": {
        "OrderEnforcing.reset": "a5291004419b",
        "OrderEnforcing.step": "d9fe1657217e",
        "PassiveEnvChecker.reset": "d70eb8fb89d2 c2597f9db448",
        "PassiveEnvChecker.step": "d78e475f15c9 e0ce93425cd1",
        "TimeLimit.reset": "0f07b871f38a",
        "TimeLimit.step": "60d3cf753421",
    },
}
