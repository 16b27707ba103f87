"""The admission webhook: it validates Services, and adds the readiness gate and a preStop sleep to pods."""
