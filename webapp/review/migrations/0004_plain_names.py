from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("review", "0003_orphans_and_overruled")]
    operations = [
        migrations.RenameModel("Item", "QueueItem"),
        migrations.RenameModel("Turn", "Assignment"),
        migrations.RenameModel("Inquiry", "LabelingJob"),
    ]
