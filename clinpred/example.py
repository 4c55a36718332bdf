"""The main workflow on real data: ``python -m clinpred.example`` saves ``calibration.png``."""

import clinpred as cp


def main() -> None:
    """Develop on the third National Wilms Tumor Study, then validate and update on the fourth."""
    children = cp.datasets.load("nwtco")
    development, external = children[children.study == 3], children[children.study == 4]

    model = cp.ClinicalModel("rel ~ rcs(age, 4) + C(stage) + C(histol)", development).fit()
    print(model.summary(), end="\n\n")

    validation = model.validate(external)
    print(validation, end="\n\n")
    validation.calibration_plot().figure.savefig("calibration.png")  # type: ignore[union-attr]

    recalibrated = validation.recalibrate(method="intercept")
    print(recalibrated, end="\n\n")
    print("Risks of relapse after recalibration, with 95% intervals")
    print(
        external[["age", "stage", "histol"]]
        .join(recalibrated.predict_ci(external))
        .head()
        .round(3),
        end="\n\n",
    )

    print("O/E of the original model in the later study")
    print(model.oe_ratio(external), end="\n\n")
    print("Saved calibration.png")


if __name__ == "__main__":
    main()
