"""Handlers for the trainer."""

from monai_surfreg.handlers.reporting import HistoryHandler, NextCommandHandler, ProgressHandler
from monai_surfreg.handlers.saving import RunSaver
from monai_surfreg.handlers.schedule import BudgetScheduleHandler

__all__ = ["BudgetScheduleHandler", "HistoryHandler", "NextCommandHandler", "ProgressHandler", "RunSaver"]
