"""The MONAI Label adapter behind ``medseg label``. Only ``app`` and ``datastore`` need MONAI Label to be imported."""
