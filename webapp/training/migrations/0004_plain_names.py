from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("training", "0003_index_tasks")]
    operations = [
        migrations.RenameModel("Training", "TrainingSession"),
        migrations.RenameModel("Point", "StepMetrics"),
        migrations.RenameModel("Receipt", "IdempotencyRecord"),
        migrations.RenameModel("Group", "TrainingGroup"),
        migrations.RenameModel("Episode", "LiveEpisode"),
        migrations.RenameModel("Turn", "LiveStep"),
    ]
