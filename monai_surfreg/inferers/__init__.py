"""From a loaded case to its prediction."""

from monai_surfreg.inferers.precision import AutocastInferer
from monai_surfreg.inferers.registration import RegistrationInferer, load_registration_model
from monai_surfreg.inferers.working_space import ToWorkingSpaced, WorkingSpace, fit_working_space

__all__ = ['AutocastInferer', 'RegistrationInferer', 'ToWorkingSpaced', 'WorkingSpace', 'fit_working_space', 'load_registration_model']
