"""From a loaded case to its prediction."""

from monai_surfreg.inferers.phenotype_summary import report_predictions
from monai_surfreg.inferers.phenotypes import PhenotypeInferer
from monai_surfreg.inferers.precision import AutocastInferer
from monai_surfreg.inferers.refine import Refinement
from monai_surfreg.inferers.registration import RegistrationInferer, load_registration_model
from monai_surfreg.inferers.saved_transform import SavedTransformInferer, files_to_move
from monai_surfreg.inferers.surface_model import build_sit, fit_surface_preprocessing
from monai_surfreg.inferers.working_space import ToWorkingSpaced, WorkingSpace
from monai_surfreg.inferers.working_space_fitting import fit_working_space

__all__ = [
    "AutocastInferer",
    "PhenotypeInferer",
    "Refinement",
    "RegistrationInferer",
    "SavedTransformInferer",
    "ToWorkingSpaced",
    "WorkingSpace",
    "build_sit",
    "files_to_move",
    "fit_surface_preprocessing",
    "fit_working_space",
    "load_registration_model",
    "report_predictions",
]
